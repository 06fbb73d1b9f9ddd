"""Start, watch and stop the servers that one of SGLang's files asks for."""
