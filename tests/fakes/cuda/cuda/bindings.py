nvrtc = None
