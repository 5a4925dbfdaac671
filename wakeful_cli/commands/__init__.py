"""The groups of commands, such as `wakeful agents`. `main.py` loads only the one that is used."""
