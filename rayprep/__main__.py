from rayprep.cli import main

main()
