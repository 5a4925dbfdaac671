"""What each service offers the others.

In one process these are plain method calls. Apart, `wakeful.rpc` carries them, and any call may raise
`Unavailable`; every one is safe to repeat.
"""
