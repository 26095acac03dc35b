# selfinstruct gist train gist      about an hour and 20 GB on two cores. `compact` alone needs no training
# selfinstruct run gist
# Six classes get meaningless names, so that only the demonstrations explain them.
name: gist
description: Can a few fitted or learned tokens keep what the demonstrations teach? Needs `gist train` first.
task:
  inputs: [text]
  label: category
  labels:
    red:    [why_verify_identity]
    green:  [wrong_amount_of_cash_received]
    blue:   [direct_debit_payment_not_recognised]
    yellow: [card_acceptance]
    purple: [unable_to_verify_identity]
    orange: [virtual_card_not_working]
target: transformers:HuggingFaceTB/SmolLM2-1.7B-Instruct
generation: {max_tokens: 12}
design: crossed    # a soft prompt is trained for one prefix
training:    # kept short for a CPU. With a GPU, leave out `steps` and `lessons`
  gist: {steps: 75, lessons: 8, examples: 36}
  soft: {steps: 100, lessons: 25}
baseline: full
conditions:
  full:        {shots: 6}
  compact:     {shots: 6, compress: {method: compact, tokens: 42}}
  soft:        {shots: 6, compress: {method: soft, tokens: 42}}
  gist:        {shots: 6, compress: {method: gist, tokens: 42}}
  # Controls.
  instruction: {shots: 0}
  cut:         {shots: 6, compress: {method: cut, tokens: 42}}
data:
  demos: banking77:train
  test: banking77:test
  limit: 72
  drop_labels: [
    Refund_not_showing_up, activate_my_card, age_limit, apple_pay_or_google_pay, atm_support, automatic_top_up,
    balance_not_updated_after_bank_transfer, balance_not_updated_after_cheque_or_cash_deposit, beneficiary_not_allowed,
    cancel_transfer, card_about_to_expire, card_arrival, card_delivery_estimate, card_linking, card_not_working,
    card_payment_fee_charged, card_payment_not_recognised, card_payment_wrong_exchange_rate, card_swallowed,
    cash_withdrawal_charge, cash_withdrawal_not_recognised, change_pin, compromised_card, contactless_not_working,
    country_support, declined_card_payment, declined_cash_withdrawal, declined_transfer, disposable_card_limits,
    edit_personal_details, exchange_charge, exchange_rate, exchange_via_app, extra_charge_on_statement, failed_transfer,
    fiat_currency_support, get_disposable_virtual_card, get_physical_card, getting_spare_card, getting_virtual_card,
    lost_or_stolen_card, lost_or_stolen_phone, order_physical_card, passcode_forgotten, pending_card_payment,
    pending_cash_withdrawal, pending_top_up, pending_transfer, pin_blocked, receiving_money, request_refund,
    "reverted_card_payment?", supported_cards_and_currencies, terminate_account, top_up_by_bank_transfer_charge,
    top_up_by_card_charge, top_up_by_cash_or_cheque, top_up_failed, top_up_limits, top_up_reverted, topping_up_by_card,
    transaction_charged_twice, transfer_fee_charged, transfer_into_account, transfer_not_received_by_recipient,
    transfer_timing, verify_my_identity, verify_source_of_funds, verify_top_up, visa_or_mastercard,
    wrong_exchange_rate_for_cash_withdrawal
  ]
