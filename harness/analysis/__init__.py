"""From a run's scores to its verdict. Start at `analyse`, whose result is in `result`.

| Step                             | Files                                                        |
|----------------------------------|--------------------------------------------------------------|
| Choose the arms and the records  | compared_arms, pinned, stored, noise, human_labels           |
| Lay out and pair the numbers     | grid, expenses, accounting, pairs                            |
| Check that they measure anything | validity, unmet_rules                                        |
| Describe and compare the arms    | arms, contrasts, scans, slices, constraints, endings         |
| Apply the gate                   | gate, guardrails, limits, ending_checks, left_out, weighting |
| Put it into words                | headline, notes, scales                                      |
"""
