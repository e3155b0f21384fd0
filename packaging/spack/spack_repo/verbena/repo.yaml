repo:
  namespace: verbena
  api: v2.0
