"""The sheets of each format of workbook, with their cells as a spreadsheet shows them."""
