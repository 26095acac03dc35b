"""Drawing demonstrations, giving them rationales, and corrupting them."""
