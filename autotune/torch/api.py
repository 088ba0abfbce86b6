tune = None
