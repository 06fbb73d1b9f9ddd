"""The shapes of SGLang's test helpers, without their waits."""
