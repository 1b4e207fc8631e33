from regang_plugin.main import main

main()
