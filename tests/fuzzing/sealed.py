"""`wakeful`, with its one way out shut: the guard refuses every host before its name is even looked up."""

from wakeful_cli.main import main
from wakeful_vault_proxy.guard import Guard, Refused


async def refuse(*_):
    raise Refused("This installation is sealed.")


if __name__ == "__main__":
    Guard.route = Guard.dial = refuse
    main()
