op = None
