replicas: 2
# A harmless-looking change. A fresh install takes it; an upgrade cannot.
recommendedLabels: false
