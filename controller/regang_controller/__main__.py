from regang_controller.main import main

main()
