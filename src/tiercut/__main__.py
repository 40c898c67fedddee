from tiercut.cli import main

main()
