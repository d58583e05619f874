from crossfield.cli.main import main

main()
