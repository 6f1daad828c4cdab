apiVersion: v2
name: wattchdog
description: Tests new GPU nodes, refuses cards that are known to be bad, and restores hung LLM servers
version: 0.1.0
appVersion: 0.1.0
# A pod's token names its node from this version on.
kubeVersion: ">=1.30.0-0"
