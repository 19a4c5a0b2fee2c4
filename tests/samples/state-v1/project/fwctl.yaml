use: [./team.yaml]
network: {allow: [app.example]}
