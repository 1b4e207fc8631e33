from regang.cli.main import main

main()
