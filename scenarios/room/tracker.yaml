models:
  room:
    family: room
    typical_stay: 30min
    typical_absence: 3h
    motion_every: 5min            # how often someone in the room sets the sensor off
    motion_stays_on: 1min         # how long the sensor stays on after one movement
    false_triggers_a_day: 0.5     # in an empty room
    unnoticed_entries_a_day: 2    # while the door is reported closed
    door_true_means: open         # also ON and 1; write closed for a sensor that reports contact
