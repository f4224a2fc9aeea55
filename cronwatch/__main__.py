from cronwatch.cli.launcher import main

main()
