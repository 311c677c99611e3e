apiVersion: v2
name: loadline
description: Runs code that an AI agent wrote, in a fresh sandbox no weaker than the floor it asks for
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
annotations:
  licenses: Apache-2.0
