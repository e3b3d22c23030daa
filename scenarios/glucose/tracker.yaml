# Two Kalman filters, fitted to two populations. Each person's readings choose between them. Not a medical device.
models:
  glucose:
    family: ensemble
    members:
      labile: {include: labile.yaml}
      steady: {include: steady.yaml}
    memory: 2d
    forecast: [30min]
    events:
      low: {variable: glucose, below: 70, in: 30min}
