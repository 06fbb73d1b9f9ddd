"""SGLang's own registered files, as they are."""
