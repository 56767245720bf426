// The time, for native hosts. The core takes a clock from its host instead.
#pragma once

double dn_seconds_now(void);
