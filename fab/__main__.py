from fab.cli.main import main

main()
