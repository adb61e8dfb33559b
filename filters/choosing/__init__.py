"""`task = "choice"`: pick an action for each row, and learn from the reward that follows.

`chooser` keeps a model of the reward for each action, `thompson` turns their beliefs into the
chances by which one is picked, and `scores` says what the picks were worth.
"""
