// Written by tools/fit_polynomials.py. Coefficients are in rising powers.

#ifndef DOWNHAUL_LIB_CODEGEN_COMMON_MATH_COEFFICIENTS_H
#define DOWNHAUL_LIB_CODEGEN_COMMON_MATH_COEFFICIENTS_H

namespace mlir::dh::vectormath {

/// expm1(r) = r + r^2 P(r). Relative error before rounding: 1.3e-08.
inline constexpr double kExpm1F32[] = {0.49999997, 0.16666543, 0.0416672, 0.008366538,
                                       0.0013882517};

/// expm1(r) = r + r^2 P(r). Relative error before rounding: 1.8e-17.
inline constexpr double kExpm1F64[] = {
    0.5000000000000006,     0.16666666666666588,   0.04166666666657657,    0.008333333333389656,
    0.001388888893163205,   0.0001984126971884809, 2.4801505187563757e-05, 2.7557407602314265e-06,
    2.7626074054929255e-07, 2.5053787106694545e-08};

/// 2 atanh(s) = 2s + s^3 P(s^2). Relative error before rounding: 8.0e-10.
inline constexpr double kLogF32[] = {0.66666776, 0.3997756, 0.29871362};

/// 2 atanh(s) = 2s + s^3 P(s^2). Relative error before rounding: 1.2e-18.
inline constexpr double kLogF64[] = {0.6666666666666734,  0.39999999999415253, 0.2857142874228921,
                                     0.22222198580340297, 0.1818356410288115,  0.153140525864306,
                                     0.14795964847104578};

/// 2 atanh(s) = 2s + 2/3 s^3 + s^5 P(s^2). Relative error before rounding: 7.2e-23.
inline constexpr double kPreciseLogF64[] = {
    0.3999999999999998,  0.28571428571445096, 0.22222222217539755, 0.18181818869993815,
    0.15384556887953668, 0.13336316933312647, 0.11674825373169372, 0.11988978211139369};

/// sin(r) = r + r^3 P(r^2). Relative error before rounding: 4.2e-09.
inline constexpr double kSinF32[] = {-0.16666654, 0.008332103, -0.00019507277};

/// sin(r) = r + r^3 P(r^2). Relative error before rounding: 4.3e-18.
inline constexpr double kSinF64[] = {-0.16666666666666624,    0.008333333333320663,
                                     -0.00019841269828393206, 2.7557313196732594e-06,
                                     -2.5050679935731383e-08, 1.5892229373821496e-10};

/// cos(r) = 1 + r^2 P(r^2). Relative error before rounding: 7.2e-11.
inline constexpr double kCosF32[] = {-0.5, 0.041666616, -0.001388657, 2.437317e-05};

/// cos(r) = 1 + r^2 P(r^2). Relative error before rounding: 4.7e-20.
inline constexpr double kCosF64[] = {-0.5,
                                     0.041666666666666435,
                                     -0.001388888888885847,
                                     2.4801587282283976e-05,
                                     -2.75573126499073e-07,
                                     2.0875523030453934e-09,
                                     -1.1350370573664345e-11};

/// erf(x) = x + x P(x^2), for |x| < 1. Relative error before rounding: 1.2e-09.
inline constexpr double kErfF32[] = {0.12837917,   -0.37612626,   0.112835854, -0.026853811,
                                     0.0051883277, -0.0008010193, 7.85386e-05};

/// erf(x) = x + x P(x^2), for |x| < 1. Relative error before rounding: 7.3e-18.
inline constexpr double kErfF64[] = {
    0.12837916709551256,     -0.3761263890318352,    0.11283791670944185,
    -0.026866170643111465,   0.005223977606118475,   -0.0008548325929314881,
    0.00012055293576913606,  -1.492471230220767e-05, 1.6447131572597322e-06,
    -1.6206313758124103e-07, 1.3710980347795523e-08, -7.779468303572215e-10};

/// log(erfc(1 + t)) = P(t), for 0 <= t <= 3. Relative error before rounding: 1.1e-09.
inline constexpr double kLogErfcF32[] = {-1.8496056,  -2.6389668,    -0.8431176,   -0.041503496,
                                         0.009895458, -0.0018293812, 0.00018637857};

/// log(erfc(1 + t)) = P(t), for 0 <= t <= 5. Relative error before rounding: 3.1e-17.
inline constexpr double kLogErfcF64[] = {
    -1.8496055099332485,    -2.638967514234732,      -0.8431072563618537,
    -0.041561097972677326,  0.010033824605542585,    -0.001977897518857425,
    0.00023730115937864495, 2.6339042985579204e-05,  -2.7282752310321685e-05,
    9.789314198365209e-06,  -2.2527051129314834e-06, 2.95207489750241e-07,
    8.733544145490516e-09,  -1.4100847361738722e-08, 3.2507209548506996e-09,
    -3.685573518455263e-10, 1.770480488045255e-11};

} // namespace mlir::dh::vectormath

#endif // DOWNHAUL_LIB_CODEGEN_COMMON_MATH_COEFFICIENTS_H
