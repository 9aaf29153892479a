from streamd.cli.main import main

raise SystemExit(main())
