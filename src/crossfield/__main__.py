from crossfield.cli.commands import main

main()
