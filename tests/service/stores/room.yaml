image: room.png
resolution: 0.05
origin: [0, 0, 0]
