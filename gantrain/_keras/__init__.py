"""How Keras state enters a graph, and comes back. Most uses of Keras's private API are here.

A Keras 3 variable is eager, and a graph cannot use it. So each one gets a *mirror*: a graph
variable that starts from its value and stands in for it. `sync` copies the mirrors back.
"""
