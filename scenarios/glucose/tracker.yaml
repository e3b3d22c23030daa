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
      monitor_low: {variable: sensor, below: 70, within: 30min}
    alarms:
      # benchmarks/glucose_alarm.py scores these levels.
      low_soon: {of: monitor_low, raise: 0.6, clear: 0.15, urgent: 0.9}
