// Written by tools/fit_polynomials.py. Coefficients are in rising powers.

#ifndef DOWNHAUL_LIB_CODEGEN_COMMON_MATH_COEFFICIENTS_H
#define DOWNHAUL_LIB_CODEGEN_COMMON_MATH_COEFFICIENTS_H

#include <cstdint>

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

/// asin(s) = s + s^3 P(s^2), for |s| <= 1/2. Relative error before rounding: 4.8e-09.
inline constexpr double kAsinF32[] = {0.16666752, 0.074952975, 0.045470376, 0.02417952, 0.0421663};

/// asin(s) = s + s^3 P(s^2), for |s| <= 1/2. Relative error before rounding: 1.5e-17.
inline constexpr double kAsinF64[] = {
    0.16666666666665408,  0.07500000000337004,  0.044642856828337005, 0.030381959136598056,
    0.022371758059463984, 0.01735970462539324,  0.013885236841873334, 0.012169202550035797,
    0.006528014570760835, 0.019528158525222883, -0.01622408783448725, 0.03191215891533469};

/// atan(t) = t + t^3 P(t^2), for |t| <= 1/2. Relative error before rounding: 5.3e-09.
inline constexpr double kAtanF32[] = {-0.33333233, 0.19994226, -0.14175011, 0.10160017, -0.051326};

/// atan(t) = t + t^3 P(t^2), for |t| <= 1/2. Relative error before rounding: 4.0e-18.
inline constexpr double kAtanF64[] = {
    -0.3333333333333298,   0.19999999999903165,  -0.14285714276390218,  0.11111110659804581,
    -0.09090896248518598,  0.07692073966126602,  -0.0666381111581951,   0.05858302016142299,
    -0.051220185311876845, 0.041865375647115705, -0.027435448853053514, 0.010117176092919565};

/// sinh(x) = x + x^3 P(x^2), for |x| < 1. Relative error before rounding: 5.2e-11.
inline constexpr double kSinhF32[] = {0.16666667, 0.00833335, 0.0001983616, 2.816951e-06};

/// sinh(x) = x + x^3 P(x^2), for |x| < 1. Relative error before rounding: 8.6e-20.
inline constexpr double kSinhF64[] = {
    0.16666666666666669,    0.008333333333333148,   0.00019841269841431873, 2.755731915707226e-06,
    2.5052123136663893e-08, 1.6057259773196764e-10, 7.758748669281029e-13};

/// cbrt(1 + f) = P(f), to half the precision. Relative error before rounding: 9.2e-06.
inline constexpr double kCbrtF32[] = {1.0000043, 0.3332173, -0.11154705, 0.06578462, -0.037787966};

/// cbrt(1 + f) = P(f), to half the precision. Relative error before rounding: 5.3e-10.
inline constexpr double kCbrtF64[] = {
    0.9999999998606532,    0.33333331849412834,  -0.11111105393211347, 0.061730392983050386,
    -0.04115725165900488,  0.030106937383298903, -0.02329789038213878, 0.019900203218303065,
    -0.018347238743101065, 0.010742443924363401};

/// erf(x) = x + x P(x^2), for |x| < 1. Relative error before rounding: 1.2e-09.
inline constexpr double kErfF32[] = {0.12837917,   -0.37612626,   0.112835854, -0.026853811,
                                     0.0051883277, -0.0008010193, 7.85386e-05};

/// erf(x) = x + x P(x^2), for |x| < 1. Relative error before rounding: 7.3e-18.
inline constexpr double kErfF64[] = {
    0.12837916709551256,     -0.3761263890318352,    0.11283791670944185,
    -0.026866170643111465,   0.005223977606118475,   -0.0008548325929314881,
    0.00012055293576913606,  -1.492471230220767e-05, 1.6447131572597322e-06,
    -1.6206313758124103e-07, 1.3710980347795523e-08, -7.779468303572215e-10};

/// sqrt(erfc(1 + t)) = P(t), for 0 <= t <= 3. Relative error before rounding: 1.4e-08.
inline constexpr double kRootErfcF32[] = {0.39660966,    -0.5233219,   0.17810415,    0.06019736,
                                          -0.046138246,  -0.005003659, 0.010876597,   -0.0031231027,
                                          0.00011851056, 8.592382e-05, -1.1335552e-05};

/// log(erfc(1 + t)) = P(t), for 0 <= t <= 5. Relative error before rounding: 3.1e-17.
inline constexpr double kLogErfcF64[] = {
    -1.8496055099332485,    -2.638967514234732,      -0.8431072563618537,
    -0.041561097972677326,  0.010033824605542585,    -0.001977897518857425,
    0.00023730115937864495, 2.6339042985579204e-05,  -2.7282752310321685e-05,
    9.789314198365209e-06,  -2.2527051129314834e-06, 2.95207489750241e-07,
    8.733544145490516e-09,  -1.4100847361738722e-08, 3.2507209548506996e-09,
    -3.685573518455263e-10, 1.770480488045255e-11};

/// The bits of 2 / pi, behind some zeros.
inline constexpr unsigned kTwoOverPiZeros = 16;
inline constexpr uint64_t kTwoOverPiBits[] = {
    0x0000a2f9836e4e44, 0x1529fc2757d1f534, 0xddc0db6295993c43, 0x9041fe5163abdebb,
    0xc561b7246e3a424d, 0xd2e006492eea09d1, 0x921cfe1deb1cb129, 0xa73ee88235f52ebb,
    0x4484e99c7026b45f, 0x7e413991d6398353, 0x39f49c845f8bbdf9, 0x283b1ff897ffde05,
    0x980fef2f118b5a0a, 0x6d1f6d367ecf27cb, 0x09b74f463f669e5f, 0xea2d7527bac7ebe5,
    0xf17b3d0739f78a52, 0x92ea6bfb5fb11f8d, 0x5d0856033046fc7b};

} // namespace mlir::dh::vectormath

#endif // DOWNHAUL_LIB_CODEGEN_COMMON_MATH_COEFFICIENTS_H
