from wakeful_cli.main import main

main()
