from recns.cli import main

main()
