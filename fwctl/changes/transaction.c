#include "fwctl/changes/transaction.h"

bool transaction_recover(UNUSED struct kept *kept, UNUSED struct error *error)
{
    return true;
}

void transaction_recover_all(void)
{
}
