"""Studies of a suite: is it fit to run, how noisy is its app, and can its scorers be trusted?"""
