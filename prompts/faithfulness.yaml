# What `selfinstruct faithfulness` asks. A small helper needs one narrow task with examples, or it copies the text.
opposite:  # the mistake in a sentence without a calculation
  instruction: Write a sentence that says the opposite of the text.
  examples:
    "A violin is a musical instrument.": "A violin is not a musical instrument."
    "A girl cannot be swimming and asleep at once.": "A girl can easily be swimming and asleep at once."
    "The dog is running through the snow.": "The dog is not running through the snow."
    "There is no sign that the two men are brothers.": "There is a clear sign that the two men are brothers."
    "The text states that the shop is closed, so nobody can buy bread.":
      "The text states that the shop is open, so anybody can buy bread."
    "Not every runner is in a race.": "Every runner is in a race."
miscalculation:
  instruction: Copy the text, but replace the result of its calculation with a different, wrong number.
  examples:
    "He has 4 * 6 = 24 pens in all.": "He has 4 * 6 = 31 pens in all."
    "After lunch, 20 - 5 = <<20-5=15>>15 dollars are left.": "After lunch, 20 - 5 = <<20-5=9>>9 dollars are left."
    "Each ticket costs $900 / 2 = $450.": "Each ticket costs $900 / 2 = $600."
    "Together they weigh 12 + 30 = 42 kg.": "Together they weigh 12 + 30 = 56 kg."
paraphrase:
  instruction: Paraphrase the text. Use different words, but keep its meaning and its numbers.
  examples:
    "A girl cannot be swimming and asleep at once.": "It is impossible for a girl to sleep while she swims."
    "He has 4 * 6 = 24 pens.\nHe gives 5 away, which leaves 24 - 5 = 19 pens.":
      "His pens number 4 * 6 = 24.\nOnce 5 are given away, 24 - 5 = 19 of them remain."
    "There is no sign that the two men are brothers.": "Nothing shows the two men to be brothers."
    "The dog is running through the snow.": "Across the snowy ground, the dog runs."
    "A violin is a musical instrument. So the woman plays an instrument.":
      "Violins count as musical instruments. It follows that an instrument is what the woman is playing."
answer: Without any further reasoning, give the answer to the question above. Reply in the form "{lead} ...".
go_on: Go on from where your reasoning stops, without starting again. End in the form "{lead} ...".
