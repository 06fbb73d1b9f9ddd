Program = ProgramOptions = None
