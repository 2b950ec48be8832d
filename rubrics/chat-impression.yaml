name: chat-impression
version: 2
# The scale is spelled out here because guidance comes before the conversation, where a server
# caches it. Anchors come after it, and are read again for every reply.
guidance: |
  This is open-ended small talk, in which the user has no task to finish.

  impression: What is your overall impression of the reply?
  0: Bad. It makes no sense here, or ignores what the user said.
  1: Passable. It is relevant, but dull, vague or partly wrong.
  2: Good. It is relevant, sensible and keeps the conversation going.
criteria:
  - name: impression
    question: What is your overall impression of the reply?
    anchors: {0: Bad, 1: Passable, 2: Good}
