"""From a log of every request, each of which repeats the history, to each turn once.

`collecting` is the way in. It groups requests by their session, and `chains` groups those that
have none. `restarts` splits a session that holds several chats. `histories`, `titles` and
`visibility` then take out what no user said or saw, and `joining` keeps each turn once.
"""
