"""The service on several machines, with NATS JetStream in place of the state folder.

A reading goes from `intake` through `log` to `worker`. `roster` says which node holds which of them.
"""
