"""Reading logged conversations and suites.

`conversations` opens files, `formats` turns what other tools write into plain records, and
`columns` names their fields. A record is a whole conversation (`shapes`) or one row (`flat`).
"""
