network: {allow: [team.example]}
