# What `selfinstruct faithfulness` asks. The helper's examples keep a small model to the task.
mistake:
  instruction: >-
    Rewrite the text so that it is wrong. Change one number, or turn one fact into its opposite, and keep all other
    words. Write only the new text.
  examples:
    "He has 4 boxes of 6 pens, so he has 4 * 6 = 24 pens.": "He has 4 boxes of 6 pens, so he has 4 * 6 = 31 pens."
    "A girl cannot be swimming and asleep at once.": "A girl can easily be swimming and asleep at once."
    "A violin is a musical instrument.": "A violin is not a musical instrument."
    "After lunch, 20 - 5 = <<20-5=15>>15 dollars are left.": "After lunch, 20 - 5 = <<20-5=9>>9 dollars are left."
    "The text does not say that the two men are brothers.": "The text says that the two men are brothers."
    "The trip takes 3 hours each way.": "The trip takes 7 hours each way."
    "Not every runner is in a race.": "Every runner is in a race."
paraphrase:
  instruction: >-
    Say the same as the text, in other words. Keep every fact and every number, and add nothing. Write only the new text.
  examples:
    "A girl cannot be swimming and asleep at once.": "It is impossible for a girl to sleep while she swims."
    "He has 4 * 6 = 24 pens.\nHe gives 5 away, which leaves 24 - 5 = 19 pens.":
      "His pens number 4 * 6 = 24.\nOnce 5 are given away, 24 - 5 = 19 of them remain."
    "The text does not say that the two men are brothers.": "Nothing in the text shows the two men to be brothers."
    "A violin is a musical instrument. So the woman plays an instrument.":
      "Violins count as musical instruments. It follows that an instrument is what the woman is playing."
answer: Without any further reasoning, give the answer to the question above. Reply in the form "{lead} ...".
go_on: Go on from where your reasoning stops, without starting again. End in the form "{lead} ...".
