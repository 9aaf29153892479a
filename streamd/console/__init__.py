"""The live page. It is an ordinary subscriber, in a process of its own."""
