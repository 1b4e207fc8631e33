from regang_sandbox.main import main

main()
