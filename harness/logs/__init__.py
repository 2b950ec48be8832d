"""Reading logged conversations and suites.

`conversations` is the way in. `sources` opens files, `formats` turns what other tools write into
plain records or spans, and `columns` names a record's fields. A record is a whole conversation or
a request (`shapes`), or one row of a conversation (`flat`). `traces` turns spans into requests.
`requests` puts requests together. `copies` finds what a log holds twice, and `account` tells the
user what was done.
"""
