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
      monitor_low: {variable: sensor, below: 70, in: 15min}
    alarms:
      # benchmarks/glucose_alarm.py chooses the event's horizon, `raise` and `clear`.
      low_soon: {of: monitor_low, raise: 0.35, clear: 0.0875, urgent: 0.9}
