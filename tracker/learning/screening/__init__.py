"""What every fit does before and after its family's: `table` cleans the rows, and `skill` judges the result.

`codes` finds error codes, `identifiers` the columns that are no evidence, and `causes` the reasons for a
model with no skill. `names` reads columns' names.
"""
