from admit_exporter.main import main

main()
