"""Find the servers that SGLang's files start, by running the files against stand-ins."""
