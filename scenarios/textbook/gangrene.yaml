name: Gangrene
choose:
  amputate_foot:
    chance:
      live: {p: 0.99, utility: 850}
      die: 0
  medicine:
    chance:
      recover: {p: 0.70, utility: 1000}
      die: {p: 0.05, utility: 0}
      worsen:
        p: 0.25
        choose:
          more_medicine:
            chance:
              live: {p: 0.60, utility: 995}
              die: 0
          amputate_leg:
            chance:
              live: {p: 0.98, utility: 700}
              die: 0
